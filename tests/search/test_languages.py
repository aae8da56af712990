"""Notes in other languages than English, and in two at once."""

import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sharedosfs.admin.upkeep import indexes
from sharedosfs.search.embedding.model import PRESETS, Model
from sharedosfs.text.languages import LANGUAGES, stretches_of

ENGLISH = "The meetings with our suppliers were moved to the following week, because the offices are closed."
GERMAN = "Wir haben gestern die alten Häuser am See besichtigt und wollen eines davon kaufen."
FRENCH = "Les portes de la maison étaient fermées quand nous sommes arrivés avec les chevaux."


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("Я купил книгу.", "книга"),
        ("Мы переехали в новую квартиру.", "новый"),
        (GERMAN, "Haus"),
        (FRENCH, "cheval"),
        (FRENCH, "fermer"),
        ("Ayer compramos unas canciones para la fiesta de los niños.", "canción"),
        ("Dün kütüphaneden aldığım kitapları bugün geri verdim.", "kitap"),
        ("Ostin eilen uudet kirjat ja vein ne kotiin kaupungista.", "kirja"),
        ("ذهبت إلى المكتبة واشتريت الكتاب الجديد أمس", "كتاب"),
        ("Οι δρόμοι της πόλης είναι κλειστοί.", "δρόμος"),
        ("मैंने बाज़ार से नई किताबें खरीदीं", "किताब"),
        ("Call fetchInvoices at noon.", "invoices"),
        ("Call fetchInvoices at noon.", "fetchinvoices"),
        ("An HTTPServer", "server"),
        ("The JavaScript engine", '"javascript engine"'),
    ],
)
def test_another_form_of_the_word(notes, text, query):
    notes.put({"Wiki/1.md": text, "Wiki/2.md": ENGLISH})
    answer = notes.search(query)
    assert ([hit["path"] for hit in answer.results], answer.searched_for) == (["Wiki/1.md"], "")


@pytest.mark.parametrize("between", [" ", "\n", "\n\n" + f"{ENGLISH}\n" * 12])
def test_a_note_in_two_languages(notes, between):
    notes.put({"Wiki/1.md": f"She was painting the fences all through the morning.{between}{GERMAN}"})
    for query in ("painted", "fence", "Haus", '"alte Haus"'):
        assert notes.paths(query) == ["Wiki/1.md"], query


def test_words_in_another_script_get_their_own_stemmer(notes):
    notes.put(
        {"Wiki/1.md": f"{ENGLISH} Ask for книгу.", "Wiki/2.md": "Вчера мы долго обсуждали наши deployments."}
    )
    assert (notes.paths("книга"), notes.paths("deployment")) == (["Wiki/1.md"], ["Wiki/2.md"])


@pytest.mark.parametrize("form", ["NFC", "NFD"])
@pytest.mark.parametrize("query", ["fermees", "FERMÉES", '"etaient fermees"', '"étaient fermées"'])
def test_accents_are_still_ignored(notes, form, query):
    bare = unicodedata.normalize("NFD", FRENCH).encode("ascii", "ignore")
    notes.put({"Wiki/1.md": unicodedata.normalize(form, FRENCH), "Wiki/2.md": bare})
    assert sorted(notes.paths(query)) == ["Wiki/1.md", "Wiki/2.md"]
    assert notes.paths(f"maison -{query}") == []


def test_one_language_lends_no_stems_or_stop_words_to_another(notes):
    notes.put(
        {"Wiki/de.md": f"{GERMAN} Es war schön.", "Wiki/moth.md": "A moth flew out of the old wardrobe."}
    )
    notes.put({"Wiki/war.md": "The war ended.", "Wiki/crimes.md": "The crimes of the century."})
    assert notes.paths("mother") == []
    assert set(notes.paths("war crimes")[:2]) == {"Wiki/war.md", "Wiki/crimes.md"}


def test_an_english_model_leaves_other_languages_to_keywords(hybrid):
    others = [
        "Der Zug nach Hamburg fährt am Freitag eine Stunde später ab.",
        "Die Miete ist am Montag fällig.",
    ]
    hybrid.put({f"Wiki/{number}.md": text for number, text in enumerate([GERMAN, *others])})
    hybrid.put({"Wiki/dog.md": "My dog is allergic to chicken."})
    for query in ("Wann ist die Miete fällig?", "Welches Haus wollen wir kaufen"):
        assert hybrid.search(query).results == hybrid.search(query, mode="keyword").results
    assert hybrid.paths("pet food intolerance") == ["Wiki/dog.md"]


def test_status_suggests_the_multilingual_model_when_many_notes_need_it(hybrid):
    hybrid.put({f"Wiki/{number}.md": ENGLISH for number in range(8)} | {"Wiki/de.md": GERMAN})
    assert "advice" not in hybrid.index()["model"]
    hybrid.put({"Wiki/fr.md": FRENCH, "Wiki/zh.md": "周五整理仓库清单"})
    advice = hybrid.index()["model"]["advice"]
    assert advice.startswith("3 of 11 files are not in English") and "--model multilingual" in advice


def test_the_multilingual_model_is_fetched_from_its_publisher(notes, monkeypatch):
    tried = []
    monkeypatch.setattr(indexes, "_try_out", tried.append)
    indexes.set_model(notes.store, "multilingual", max_tokens=128)
    assert tried == [Model(**PRESETS["multilingual"], max_tokens=128)]
    assert indexes.status(notes.store)["model"]["name"].startswith("ibm-granite/")


def test_every_language_has_a_stemmer_and_a_code_that_the_detector_gives():
    import pycld2
    import Stemmer

    codes = {code for _, code in pycld2.LANGUAGES}
    for language in filter(lambda each: each.stemmer, LANGUAGES):
        assert language.stemmer in Stemmer.algorithms()
        assert set(language.codes.split()) <= codes


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.text(st.characters()) | st.sampled_from([ENGLISH, GERMAN, "\n", "\ufffe\x85\x0b"])))
def test_any_text_has_stretches_in_order(pieces):
    starts = [stretch.start for stretch in stretches_of(" ".join(pieces))]
    assert starts[0] == 0 and starts == sorted(set(starts))


def test_a_compound_that_no_note_has_finds_its_parts(notes):
    notes.put({"Wiki/1.md": "Wir fahren im Juli in den Urlaub an die Küste.", "Wiki/2.md": GERMAN})
    assert notes.paths("Sommerurlaub") == ["Wiki/1.md"]
    assert notes.paths('"Sommerurlaub"') == []
