"""Small PDF, docx, odt and epub files, made to order."""

import io
import zipfile

_NAMESPACES = {
    False: (
        "http://schemas.openxmlformats.org/wordprocessingml/2006/main",
        "http://schemas.openxmlformats.org/officeDocument/2006/relationships",
    ),
    True: (
        "http://purl.oclc.org/ooxml/wordprocessingml/main",
        "http://purl.oclc.org/ooxml/officeDocument/relationships",
    ),
}


def pdf_saying(*pages, password=None, comment=None):
    """A page that is None is a picture."""
    from pypdf import PdfWriter
    from pypdf.annotations import Text
    from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

    def table(**items):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in items.items()})

    writer = PdfWriter()
    for words in pages:
        page = writer.add_blank_page(200, 200)
        font = table(
            Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica")
        )
        page[NameObject("/Resources")] = table(Font=table(F1=font))
        content = DecodedStreamObject()
        if words is None:
            content.set_data(b"q BI /W 1 /H 1 /BPC 8 /CS /G ID x EI Q")
        else:
            lines = " 0 -14 Td ".join(f"({line}) Tj" for line in words.split("\n"))
            content.set_data(f"BT /F1 12 Tf 20 100 Td {lines} ET".encode())
        page.replace_contents(content)
    if comment:
        writer.add_annotation(0, Text(rect=(0, 0, 9, 9), text=comment))
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-256")
    writer.write(output := io.BytesIO())
    return output.getvalue()


def docx_holding(body="<w:p/>", *, strict=False, **parts):
    """`parts` are footnotes, comments or a header, as WordprocessingML."""
    main, related = _NAMESPACES[strict]
    names = f'xmlns:w="{main}" xmlns:r="{related}" xmlns:v="urn:schemas-microsoft-com:vml"'

    def relationships(targets):
        rows = (
            f'<Relationship Id="{kind}" Type="{related}/{kind}" Target="{file}"/>' for kind, file in targets
        )
        return f'<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">{"".join(rows)}</Relationships>'

    with zipfile.ZipFile(output := io.BytesIO(), "w") as archive:
        archive.writestr("_rels/.rels", relationships([("officeDocument", "word/document.xml")]))
        archive.writestr(
            "word/_rels/document.xml.rels", relationships((kind, f"{kind}.xml") for kind in parts)
        )
        archive.writestr("word/document.xml", f"<w:document {names}><w:body>{body}</w:body></w:document>")
        for kind, content in parts.items():
            top = "w:hdr" if kind == "header" else f"w:{kind}"
            archive.writestr(f"word/{kind}.xml", f"<{top} {names}>{content}</{top}>")
    return output.getvalue()


def rewritten(archive, change):
    """The same archive, with each member's text changed."""
    with zipfile.ZipFile(io.BytesIO(archive)) as old, zipfile.ZipFile(output := io.BytesIO(), "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name).decode()))
    return output.getvalue()


def odt_saying(heading, text, cell, note):
    import odfdo

    document, paragraph, table = odfdo.Document("text"), odfdo.Paragraph(text), odfdo.Table("t")
    paragraph.insert_note(after=text.split()[0], note_id="n", citation="1", body=note)
    table.set_values([[cell]])
    document.body.clear()
    document.body.extend([odfdo.Header(1, heading), paragraph, table])
    document.save(output := io.BytesIO())
    return output.getvalue()


def epub_saying(*chapters):
    numbers = range(len(chapters))
    items = "".join(
        f'<item id="c{n}" href="c{n}.xhtml" media-type="application/xhtml+xml"/>' for n in numbers
    )
    spine = "".join(f'<itemref idref="c{n}"/>' for n in numbers)
    members = {
        "mimetype": "application/epub+zip",
        "META-INF/container.xml": '<container xmlns="urn:oasis:names:tc:opendocument:xmlns:container">'
        '<rootfiles><rootfile full-path="book/a.opf" media-type="application/oebps-package+xml"/></rootfiles>'
        "</container>",
        "book/a.opf": '<package xmlns="http://www.idpf.org/2007/opf" version="3.0"><metadata/>'
        f"<manifest>{items}</manifest><spine>{spine}</spine></package>",
        **{f"book/c{n}.xhtml": f"<html><body>{chapters[n]}</body></html>" for n in numbers},
    }
    with zipfile.ZipFile(output := io.BytesIO(), "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return output.getvalue()
