import csv
import io

from hf_fewprompt.data.examples import Source


def delimited(rows, separator=",", ending="\n"):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator, lineterminator=ending).writerows(rows)
    return buffer.getvalue()


def read(path, encoding=None, required=("text", "label"), sheet=None, no_header=False, **columns):
    source = Source.open(path, columns, required=required, encoding=encoding, sheet=sheet, no_header=no_header)
    return [(row.text, row.label) for row in source]


def texts_in(path, **options):
    return [text for text, _ in read(path, required=["text"], **options)]
