"""Writes minimal .xlsx files, for which the project has no library."""

import zipfile
from string import ascii_uppercase
from xml.sax.saxutils import escape

_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN = f"{_SCHEMAS}/spreadsheetml/2006/main"
_RELATIONSHIPS = f"{_SCHEMAS}/officeDocument/2006/relationships"


def write_workbook(path, rows_by_sheet):
    numbers = range(1, len(rows_by_sheet) + 1)
    sheets = "".join(
        f'<sheet name="{name}" sheetId="{number}" r:id="r{number}"/>'
        for number, name in zip(numbers, rows_by_sheet, strict=True)
    )
    worksheets = [("worksheet", f"worksheets/sheet{number}.xml") for number in numbers]
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(
            "_rels/.rels", _format_relationships([("officeDocument", "xl/workbook.xml")])
        )
        archive.writestr("xl/_rels/workbook.xml.rels", _format_relationships(worksheets))
        archive.writestr(
            "xl/workbook.xml",
            f'<workbook xmlns="{_MAIN}" xmlns:r="{_RELATIONSHIPS}">'
            f"<sheets>{sheets}</sheets></workbook>",
        )
        for (_, name), rows in zip(worksheets, rows_by_sheet.values(), strict=True):
            archive.writestr(f"xl/{name}", _format_sheet(rows))
    return path


def _format_relationships(targets):
    entries = "".join(
        f'<Relationship Id="r{number}" Type="{_RELATIONSHIPS}/{kind}" Target="{target}"/>'
        for number, (kind, target) in enumerate(targets, 1)
    )
    return f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">{entries}</Relationships>'


def _format_sheet(rows):
    def format_cell(address, value):
        if isinstance(value, str):
            return f'<c r="{address}" t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        return f'<c r="{address}"><v>{value}</v></c>'

    data = "".join(
        f'<row r="{number}">'
        + "".join(
            format_cell(f"{ascii_uppercase[i]}{number}", value) for i, value in enumerate(row)
        )
        + "</row>"
        for number, row in enumerate(rows, 1)
    )
    return f'<worksheet xmlns="{_MAIN}"><sheetData>{data}</sheetData></worksheet>'
