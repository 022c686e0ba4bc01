"""The names of the formats, and their file extensions."""

FORMATS = (
    *("lines", "paragraphs", "document", "json", "csv", "tsv", "conll", "atis", "pubtator"),
    *("webanno", "brat", "parquet", "xlsx", "spacy"),
)
FORMAT_BY_EXTENSION = {
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
    **dict.fromkeys((".conll", ".conllu", ".conllup", ".bio", ".iob", ".iob2", ".bmes"), "conll"),
    **{f".{name}": name for name in ("csv", "tsv", "parquet", "xlsx", "spacy")},
    ".ann": "brat",
}
