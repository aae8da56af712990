import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sharedosfs.admin.access import grants as admin_grants
from sharedosfs.admin.access.grant_files import MAX_FILE_BYTES, export_grants, import_grants, parse_grant_file
from sharedosfs.errors import Denied, InvalidInput, TooLarge
from sharedosfs.gateway.ops import reads
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.addresses import Address
from sharedosfs.policy.exclusions import exclusions_of
from sharedosfs.policy.wire import grant_to_json
from sharedosfs.store.store import Store

LEAD, AIDE = Address("agent", "lead"), Address("agent", "aide")
PARENT = {
    "id": "parent",
    "namespaceId": "default",
    "subject": LEAD.to_json(),
    "issuer": {"kind": "human", "userId": "owner"},
    "capabilities": [
        {"resource": {"namespace": "files", "path": ["Wiki"]}, "actions": ["list"], "scope": "descendants"}
    ],
    "constraints": {"delegationDepth": 1, "expiresAt": "2999-01-01T00:00:00Z"},
    "issuedAt": "2020-01-01T00:00:00Z",
    "metadata": {"sharedosfs.except": [["Wiki", "Café"]]},
}
CHILD = PARENT | {
    "id": "child",
    "subject": AIDE.to_json(),
    "issuer": LEAD.to_json(),
    "constraints": {"delegationDepth": 0, "expiresAt": "2999-01-01T00:00:00Z", "maxUses": 1},
    "delegation": {"parentGrantId": "parent", "depth": 0, "chain": ["parent"]},
}


@pytest.fixture
def store(tmp_path):
    with Store.create(tmp_path / "store") as store:
        yield store


def load(store, value):
    return import_grants(store, parse_grant_file(json.dumps(value).encode()))


def can_list(store, actor):
    with Session(store, actor) as session:
        try:
            return reads.list_folder(session, ("Wiki",)) == []
        except Denied:
            return False


def changed(value, place, new):
    value = inner = json.loads(json.dumps(value))
    for key in place[:-1]:
        inner = inner[key]
    inner[place[-1]] = new
    return value


def places(value, place=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*place, key)
            yield from places(value[key], (*place, key))


def test_a_child_may_come_before_its_parent_and_export_gives_the_file_back(store):
    assert load(store, [CHILD, PARENT]).added == ["child", "parent"]
    assert can_list(store, AIDE)
    assert list(map(grant_to_json, export_grants(store)))[1:] == [CHILD, PARENT]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("value", [PARENT, [PARENT], {"grants": [PARENT]}])
def test_files_as_people_save_them(value, encoding):
    text = json.dumps(value, indent="\t", ensure_ascii=False).replace("\n", "\r\n")
    assert list(map(grant_to_json, parse_grant_file(text.encode(encoding)))) == [PARENT]


@pytest.mark.parametrize(
    ("place", "new", "cause"),
    [
        ((1, "capabilities", 0, "actions"), ["list", "delete"], "capability_not_within_parent"),
        ((1, "capabilities", 0, "resource", "path"), [], "capability_not_within_parent"),
        ((1, "constraints"), {"delegationDepth": 0}, "another 'constraints'"),
        ((1, "issuer"), AIDE.to_json(), "another 'issuer'"),
        ((1, "delegation", "chain"), ["other", "parent"], "another 'delegation'"),
        ((1, "delegation", "parentGrantId"), "nobody", "neither file nor store"),
        ((1, "id"), "parent", "used twice"),
        ((0, "capabilities", 0, "actions"), ["write"], "create, replace and append"),
        ((0, "capabilities", 0, "resource", "namespace"), "memory", "mountctl migrate"),
        ((0, "issuer"), LEAD.to_json(), "issuer must be human:owner"),
        ((0, "namespaceId"), "other", "namespaceId"),
        ((0, "metadata", "sharedosfs.except"), "Wiki/Diary", "list of paths"),
        ((0, "colour"), "red", "unknown field 'colour'"),
    ],
)
def test_one_fault_refuses_the_whole_file(store, place, new, cause):
    with pytest.raises(InvalidInput, match=cause):
        load(store, changed([PARENT, CHILD], place, new))
    assert len(export_grants(store)) == 1


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: b"", "not valid JSON"),
        (lambda: b'"text"', "list of grants"),
        (lambda: b'["caf\xe9"]', "save it as UTF-8"),
        (lambda: b'{"id": "a", "id": "b"}', "'id' twice"),
        (lambda: b"[NaN]", "finite"),
        (lambda: b"[1e999]", "finite"),
        (lambda: b"9" * 100_000, "not valid JSON"),
        (lambda: b"[" * 40 + b"]" * 40, "nested"),
        (lambda: b"[" * 1_000_000, "nested"),
        (lambda: b" " * (MAX_FILE_BYTES + 1), "larger than"),
    ],
)
def test_malformed_files(make, cause):
    with pytest.raises(InvalidInput, match=cause):
        parse_grant_file(make())


def test_import_gives_back_no_use_and_no_revoked_grant(store):
    load(store, [PARENT, CHILD])
    assert can_list(store, AIDE)
    load(store, [PARENT, CHILD])
    assert not can_list(store, AIDE)
    admin_grants.revoke(store, "parent")
    assert load(store, [PARENT]).unchanged == ["parent"]
    load(store, [PARENT | {"revokedAt": "2998-01-01T00:00:00Z"}])
    assert not can_list(store, LEAD)


def test_import_only_narrows_a_known_grant(store):
    load(store, [PARENT])
    with pytest.raises(InvalidInput, match="another 'capabilities'"):
        load(store, changed(PARENT, ("capabilities", 0, "actions"), ["*"]))
    load(store, PARENT | {"metadata": {"sharedosfs.except": [["Wiki", "Diary"]]}})
    assert exclusions_of(export_grants(store)[1]) == (("Wiki", "Café"), ("Wiki", "Diary"))
    assert load(store, PARENT | {"revokedAt": "2021-01-01T00:00:00Z"}).narrowed == ["parent"]
    assert not can_list(store, LEAD)


def test_the_limit_counts_live_grants(store, monkeypatch):
    monkeypatch.setattr(admin_grants, "MAX_GRANTS", 2)
    with pytest.raises(TooLarge):
        load(store, [PARENT, CHILD])
    first = admin_grants.issue(store, LEAD, ("Wiki",), ("list",))
    with pytest.raises(TooLarge):
        admin_grants.issue(store, AIDE, ("Wiki",), ("list",))
    admin_grants.revoke(store, first.id)
    admin_grants.issue(store, AIDE, ("Wiki",), ("list",))
    assert can_list(store, AIDE)


TEXT = st.text(st.characters(exclude_categories=()), max_size=6) | st.sampled_from(
    [
        "*",
        "parent",
        "child",
        "..",
        " Wiki",
        "\ud800",
        "0001-01-01T00:00:00+23:59",
        "9999-12-31T23:59:59-23:59",
    ]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=4,
)
FILE = json.dumps([PARENT, CHILD]).encode()
WRONG_VALUE = st.builds(
    lambda place, new: json.dumps(changed([PARENT, CHILD], place, new)).encode(),
    st.sampled_from(list(places([PARENT, CHILD]))),
    TEXT | JSON,
)
WRONG_BYTES = st.builds(
    lambda at, cut, new: FILE[:at] + new + FILE[at + cut :],
    st.integers(0, len(FILE)),
    st.integers(0, 8),
    st.binary(max_size=4),
)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(data=WRONG_VALUE | WRONG_BYTES)
def test_any_file_is_refused_whole_or_leaves_a_store_that_works(tmp_path_factory, data):
    try:
        grants = parse_grant_file(data)
    except InvalidInput:
        return
    with Store.create(tmp_path_factory.mktemp("store")) as store:
        try:
            import_grants(store, grants)
        except InvalidInput:
            grants = []
        assert export_grants(store)[1:] == grants
        assert can_list(store, Address("human", "owner"))


def in_present_form(grant, parent_id, **fields):
    return {key: value for key, value in grant.items() if key != "delegation"} | {
        "parentGrantId": parent_id,
        **fields,
    }


def test_a_delegated_grant_may_name_only_its_parent(store):
    child = in_present_form(CHILD, "parent", constraints={"expiresAt": "2999-01-01T00:00:00Z", "maxUses": 1})
    assert load(store, [child, PARENT]).added == ["child", "parent"]
    assert load(store, [child]).unchanged == load(store, [CHILD]).unchanged == ["child"]
    assert can_list(store, AIDE)


@pytest.mark.parametrize(
    ("child", "cause"),
    [
        (in_present_form(CHILD, "child"), "circle"),
        (in_present_form(CHILD, "absent"), "neither file nor store"),
        (in_present_form(CHILD, "parent", issuer=AIDE.to_json()), "issuer"),
        (in_present_form(CHILD, "parent", constraints=PARENT["constraints"]), "depth"),
        (CHILD | {"parentGrantId": "parent"}, "delegation"),
    ],
)
def test_a_grant_that_names_only_its_parent_is_derived_again(store, child, cause):
    with pytest.raises(InvalidInput, match=cause):
        load(store, [PARENT, child])
