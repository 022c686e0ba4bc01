"""Every format, as tools write it and as people save it."""

import csv
import io
import json

import pytest
from harness import parse_markup
from hypothesis import given
from hypothesis import strategies as st

from twoiner_seqio import UserError
from twoiner_seqio.corpus.documents import Document
from twoiner_seqio.corpus.reading import ReadOptions, read_labelled, read_records

TEXT = "Ann Lee saw Oslo"
EXPECTED = [parse_markup("[Ann Lee|PER] saw [Oslo|LOC]")]
WORDS, TAGS = TEXT.split(), ["B-PER", "I-PER", "O", "B-LOC"]
SPANS = [(0, 7, "PER"), (12, 16, "LOC")]
STUDIO = [{"start": a, "end": b, "text": TEXT[a:b], "labels": [label]} for a, b, label in SPANS]


def format_rows(form, tags=TAGS):
    return "".join(
        form.format(n=n, word=word, tag=tag) + "\n"
        for n, (word, tag) in enumerate(zip(WORDS, tags, strict=True), 1)
    )


def format_table(*lines, **options):
    output = io.StringIO()
    csv.writer(output, lineterminator="\n", **options).writerows(lines)
    return output.getvalue()


def build_studio_task(values, **annotation):
    results = [{"type": "labels", "to_name": "body", "value": value} for value in values]
    return {
        "id": 1,
        "data": {"body": TEXT, "source": "mail"},
        "annotations": [{"result": results, **annotation}],
    }


FORMATS = {
    "bio.txt": format_rows("{word} {tag}"),
    "tag_first.bio": format_rows("{tag}\t{word}"),
    "iob1.conll": "-DOCSTART- -X- -X- O\n\n"
    + format_rows("{word} NNP I-NP {tag}", ["I-PER", "I-PER", "O", "I-LOC"]),
    "bioes.txt": format_rows("{word}  {tag} ", ["B-PER", "E-PER", "O", "S-LOC"]),
    "bilou.txt": format_rows("{word}|{tag}", ["B-PER", "L-PER", "O", "U-LOC"]),
    "bare.tsv": format_rows("{word}\t{tag}", ["PER", "PER", "O", "LOC"]),
    "comments.iob2": "# sent_id = 1\n#note\n" + format_rows("{n}\t{word}\t{tag}\t-\t-"),
    "plus.conllup": "# global.columns = ID FORM UPOS NER\n1-2\tAnn Lee\t_\t_\n"
    + format_rows("{n}\t{word}\tX\t{tag}"),
    "misc.conllu": format_rows("{n}\t{word}\t_\tX\t_\t_\t0\troot\t_\tSpaceAfter=No|NE={tag}"),
    "words.csv": "Sentence #,Word,POS,Tag\n" + format_rows("1,{word},NN,{tag}"),
    "titled.csv": "My labels;;\n;;\nSENTENCE_ID;TOKEN;LABEL\n" + format_rows("7;{word};{tag}\n;;"),
    "titled.txt": "My labels\n\n" + format_rows("{word} {tag}"),
    "headless.csv": format_rows('"{word}","{tag}"'),
    "numbered.txt": format_rows("4 {word} {tag}"),
    "atis.iob": f"BOS {TEXT} EOS\tO {' '.join(TAGS)} atis_flight\n",
    "pubtator.txt": "\n1|t|Ann Lee\n1|a|saw Oslo\n1\t0\t7\tAnn "
    "Lee\tPER\tD1\n1\t12\t16\tOslo\tLOC\n1\tCID\tD1\tD2\n",
    "ours.jsonl": json.dumps(EXPECTED[0].to_record()) + "\n\n",
    "doccano.jsonl": json.dumps({"id": 1, "data": TEXT, "label": [[0, 8, "PER"], [11, 16, "LOC"]]}),
    "relations.jsonl": json.dumps(
        {
            "text": TEXT,
            "entities": [{"start_offset": a, "end_offset": b, "label": c} for a, b, c in SPANS],
        }
    ),
    "prodigy.jsonl": json.dumps(
        {
            "text": TEXT,
            "tokens": [{"text": "Ann"}],
            "answer": "accept",
            "spans": [{"start": a, "end": b, "label": c} for a, b, c in SPANS],
        }
    ),
    "spacy.json": json.dumps([[TEXT, {"entities": SPANS}]], indent=1),
    "wrapped.json": json.dumps(
        {"classes": ["PER"], "annotations": [[TEXT, {"entities": SPANS}], None]}
    ),
    "spacy2.json": json.dumps(
        [
            {
                "paragraphs": [
                    {
                        "sentences": [
                            {
                                "tokens": [
                                    {"orth": w, "ner": t} for w, t in zip(WORDS, TAGS, strict=True)
                                ]
                            }
                        ]
                    }
                ]
            }
        ]
    ),
    "gliner.json": json.dumps([{"tokenized_text": WORDS, "ner": [[0, 1, "PER"], [3, 3, "LOC"]]}]),
    "w2ner.json": json.dumps(
        [
            {
                "sentence": WORDS,
                "ner": [{"index": [0, 1], "type": "PER"}, {"index": [3], "type": "LOC"}],
            }
        ]
    ),
    "hf.jsonl": json.dumps({"tokens": WORDS, "pos_tags": [1, 1, 2, 1], "ner_tags": TAGS}),
    "pandas.csv": format_table(["id", "tokens", "ner_tags"], [1, str(WORDS), str(TAGS)]),
    "studio.json": json.dumps([build_studio_task(STUDIO)], indent=2),
    "studio_min.json": json.dumps([{"text": TEXT, "my_control": STUDIO, "annotation_id": 3}]),
    "studio.csv": format_table(
        ["annotation_id", "Label", "Text"], [3, json.dumps(STUDIO), TEXT], []
    ),
    "studio.tsv": format_table(
        ["Export"], [], ["label", "text"], [json.dumps(STUDIO), TEXT], delimiter="\t"
    ),
}


@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize("name", FORMATS)
def test_formats_agree(name, windows, write_file):
    content = "\ufeff" + FORMATS[name].replace("\n", "\r\n") if windows else FORMATS[name]
    assert read_labelled(write_file(name, content)) == EXPECTED


@pytest.mark.parametrize(("line_end", "start"), [("\n", 8), ("\r\n", 8), ("\r\n", 9)])
def test_brat_with_fragments_and_either_line_end(line_end, start, write_file):
    write_file("a.txt", f"Patient{line_end}arm and leg pain")
    path = write_file(
        "a.ann",
        f"T1\tADR {start} {start + 3};{start + 12} {start + 16}\tarm pain\nR1\tX Arg1:T1 Arg2:T1\n",
    )
    [document] = read_labelled(path)
    assert [entity.mention(document.text) for entity in document.entities] == ["arm pain"]
    assert read_labelled(path.parent) == read_labelled(path.with_suffix(".txt")) == [document]


def test_words_with_a_text_keep_that_text(write_file):
    record = {"text": "See  Oslo!", "tokens": ["See", "Oslo", "!"], "tags": ["O", "B-LOC", "O"]}
    assert read_labelled(write_file("a.jsonl", json.dumps(record))) == [
        parse_markup("See  [Oslo|LOC]!")
    ]


def test_a_texts_spaces_count_but_those_after_every_comma_do_not(write_file):
    spaced = write_file("a.csv", 'text,label\n Oslo,"[[1, 5, ""LOC""]]"\n')
    assert read_labelled(spaced) == [parse_markup(" [Oslo|LOC]")]
    padded = write_file("b.csv", 'id, text, label\n1, Oslo, "[[0, 4, ""LOC""]]"\n')
    assert read_labelled(padded) == [parse_markup("[Oslo|LOC]")]


def test_fields_that_are_not_labels_pass_through(write_file):
    fields = {"labels": [{"name": "bug"}], "tags": ["news"], "answer": 42}
    [record] = read_records(write_file("a.jsonl", json.dumps({"text": "a", **fields})))
    assert record.document.fields == fields


def test_a_prediction_of_nothing_is_not_mistaken_for_the_inputs_labels(write_file):
    record = {"text": TEXT, "label": SPANS, "tokens": WORDS, "tags": TAGS, "entities": []}
    assert read_labelled(write_file("a.jsonl", json.dumps(record))) == [Document(TEXT)]


def test_hash_and_quote_can_be_words(write_file):
    assert read_labelled(write_file("a.conll", '#\tO\n#tag\tB-X\n"\tO\nso\tO\n"\tO\n')) == [
        parse_markup('# [#tag|X] " so "')
    ]


def test_integer_tags_need_their_names(write_file):
    path = write_file("a.jsonl", json.dumps({"tokens": WORDS, "ner_tags": [1, 2, 0, 3]}))
    with pytest.raises(UserError, match=r"a\.jsonl:1: the tags are numbers"):
        read_labelled(path)
    write_file("label.json", '["O", "B-PER", "I-PER", "B-LOC"]')
    assert read_labelled(path) == EXPECTED


def test_javascript_offsets_after_an_emoji(write_file):
    record = {
        "text": "🙂🙂 in Oslo now",
        "label": [{"start": 8, "end": 12, "text": "Oslo", "labels": ["LOC"]}],
    }
    assert read_labelled(write_file("a.json", json.dumps([record]))) == [
        parse_markup("🙂🙂 in [Oslo|LOC] now")
    ]


def test_unlabelled_and_rejected_tasks_are_not_negatives(write_file, caplog):
    tasks = [
        build_studio_task(STUDIO),
        build_studio_task([]),
        build_studio_task(STUDIO, was_cancelled=True),
        {
            "data": {"text": TEXT},
            "annotations": [],
            "predictions": [{"result": [{"value": STUDIO[0]}]}],
        },
        {"text": TEXT, "spans": [], "answer": "reject"},
        {"text": TEXT, "answer": "ignore"},
        {"text": TEXT, "answer": "accept"},
        {"text": TEXT},
    ]
    assert read_labelled(write_file("a.json", json.dumps(tasks))) == [
        *EXPECTED,
        Document(TEXT),
        Document(TEXT),
    ]
    assert "5 unlabelled or rejected" in caplog.text
    rows = format_table(
        ["annotation_id", "label", "text"],
        [1, json.dumps(STUDIO), TEXT],
        [2, "", TEXT],
        ["", "", TEXT],
    )
    assert read_labelled(write_file("a.csv", rows)) == [*EXPECTED, Document(TEXT)]


def test_doccanos_unvisited_texts_are_not_negatives(write_file):
    labels = [SPANS, [], SPANS] + [[]] * 40
    lines = "\n".join(
        json.dumps({"text": TEXT, "label": label, "Comments": []}) for label in labels
    )
    assert len(read_labelled(write_file("all.jsonl", lines))) == 3


def test_all_errors_are_listed_and_can_be_skipped(write_file):
    good = FORMATS["ours.jsonl"].strip()
    path = write_file(
        "a.jsonl",
        "\n".join(
            [
                good,
                '{"text": "ab", "label": [[1, 9, "X"]]}',
                "{oops",
                '{"txt": "a"}',
                good.replace('"Oslo"', '"Rome"'),
            ]
        ),
    )
    with pytest.raises(
        UserError, match=r"(?s)jsonl:2: the span 1-9.*:3: not valid JSON.*:4: .*txt.*:5: .*'Rome'"
    ):
        read_labelled(path)
    assert read_labelled(path, ReadOptions(skip_invalid=True)) == EXPECTED


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "", r"a\.txt:1: the file is empty"),
        ("a.json", "[]", r"a\.json:1: the file is empty"),
        (
            "a.txt",
            format_rows("{word} {tag}") + "\nLee\nsaw O\n",
            r"a\.txt:6: the row has 1 column",
        ),
        ("a.txt", format_rows("{word} {tag}") + "#tag\n", r"a\.txt:5: the row has 1 column"),
        ("a.txt", "Lee\n" + format_rows("{word} {tag}"), r"a\.txt:1: the row has 1 column"),
        (
            "a.txt",
            format_rows("{word} {tag}") + "x B-\ny PER\n",
            r"(?s):5: 'B-' is not a tag.*:6: 'PER'",
        ),
        ("a.txt", format_rows("{word} {n}"), r"a\.txt:1: no labels.*not numbers"),
        ("a.csv", "word,tag\n" + format_rows("{word},{n}"), r"a\.csv:2: the tag 1 is a number"),
        (
            "a.json",
            '[\n{"text": "a", "label": []},\n\n{"text": "a", "label": [[0, 5, "X"]]}\n]',
            r"a\.json:4: the span",
        ),
        ("a.json", '[\n{"text": "a", "label": []},\n', "ends before its JSON array"),
        ("a.csv", "annotation_id,text,label\n1,a,[oops\n", "csv:2: label is not a list of spans"),
        ("a.jsonl", '{"tokens": ["a"], "tags": ["O", "O"]}', "1 words but 2 tags"),
        ("a.txt", "a O\né O\n".encode("cp1252"), r"a\.txt:2: this is not UTF-8"),
        ("a.txt", "a O\n".encode("utf-16"), r"a\.txt:1: this is not UTF-8"),
    ],
)
def test_errors_name_file_and_line(name, content, message, write_file):
    with pytest.raises(UserError, match=message):
        read_labelled(write_file(name, content))


@pytest.mark.parametrize(
    "text",
    [
        "I saw Oslo\n\nAnn, Lee and I\n",
        "[note] O brother\n",
        "Plan B\nPlan A\n",
        "I agree\nI think\n",
        "id,text me\nHello, text, world\n",
        "word\n",
        "B-cell lymphoma\nB-cell leukaemia\n",
    ],
)
def test_plain_text_is_a_document_a_line(text, write_file):
    assert [
        record.document.text for record in read_records(write_file("a.txt", text))
    ] == text.splitlines()


@given(
    st.lists(
        st.sampled_from(["O", "B-cell", "I-95", "I", "text", "word,", "tag", "a;b", "#"]),
        min_size=1,
    )
)
def test_one_line_of_prose_is_never_a_table(tmp_path_factory, words):
    path = tmp_path_factory.mktemp("prose") / "a.txt"
    path.write_text(" ".join(words))
    assert [record.document.text for record in read_records(path)] == [" ".join(words)]


@given(
    sentences=st.lists(
        st.lists(
            st.tuples(
                st.text("abé#\",;.'", min_size=1, max_size=4),
                st.sampled_from(["O", "B-X", "B-Y z"]),
            ),
            min_size=1,
            max_size=6,
        ),
        min_size=1,
        max_size=4,
    ),
    separator=st.sampled_from(",;\t"),
)
def test_spreadsheets_give_back_what_was_written(sentences, separator, tmp_path_factory):
    path = tmp_path_factory.mktemp("sheet") / "a.csv"
    cells = [(n, *pair) for n, sentence in enumerate(sentences) for pair in sentence]
    path.write_text(
        format_table(["sentence", "word", "tag"], *cells, delimiter=separator), encoding="utf-8"
    )
    assert read_labelled(path) == [
        Document.from_words(
            [word for word, _ in s], [([n], tag[2:]) for n, (_, tag) in enumerate(s) if tag != "O"]
        )
        for s in sentences
    ]


@given(name=st.sampled_from(sorted(FORMATS)), data=st.data())
def test_damaged_files_give_valid_spans_or_a_message(name, data, tmp_path_factory):
    content = FORMATS[name]
    start = data.draw(st.integers(0, len(content)))
    end = start + data.draw(st.integers(0, 12))
    path = tmp_path_factory.mktemp("damaged") / name
    path.write_text(
        content[:start] + data.draw(st.text('[]{}",\t\n 0-O', max_size=3)) + content[end:]
    )
    try:
        documents = read_labelled(path)
    except UserError as error:
        assert f"{name}:" in str(error)
    else:
        assert all(0 <= e.start < e.end <= len(d.text) for d in documents for e in d.entities)
