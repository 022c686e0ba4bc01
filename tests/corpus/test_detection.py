"""Prose stays prose, tables keep their cells, and ambiguous input is an error."""

import textwrap

import pytest
from harness import parse_markup

from twoiner_seqio import UserError
from twoiner_seqio.corpus.reading import ReadOptions, read_labelled, read_texts

PROSE = (
    "The committee met in Lisbon on the first day of spring and heard from Maya Lind, who had "
    "come from Oslo with a plan for the harbour. It was agreed that the work should start in the "
    "summer and that the cost would be shared among the three towns along the northern coast. "
    "Nobody spoke against the plan, although several members asked for more time to read it."
)


@pytest.mark.parametrize(
    "text",
    [
        "Ann has blood group O\nBo has blood group A\n",
        "Sell the S-Class today\nSend an E-Mail today\n",
        "Write, text, or call Ann.\nBo, Cy, and Di left.\n",
        "[[Oslo]] is cold.\nBo left.\n",
        "cheap pizza near the old station\nflights from boston to denver\nany thai places\n",
    ],
)
def test_prose_is_a_text_on_each_line(text, write_file):
    assert [d.text for d in read_texts(write_file("a.txt", text))] == text.splitlines()


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.tsv", 'id\ttext\n1\t"Go"\n2\t"No" said Bo\n3\t"Oh\n', ['"Go"', '"No" said Bo', '"Oh']),
        ("a.tsv", 'id\ttext\n1\t"Go on\nnow"\n', ["Go on\nnow"]),
        ("a.csv", "id,text,state\n1,Ann left.,O\n2,Bo came.,C\n", ["Ann left.", "Bo came."]),
        ("a.csv", "text,note\nAnn left.,[1] see memo\n", ["Ann left."]),
        ("a.csv", 'text\n"Oslo, Norway"\nBo came.\n', ["Oslo, Norway", "Bo came."]),
        ("a.csv", "doc_id,sentence_num,word,tag\n1,1,a,O\n2,1,b,O\n2,2,c,B-X\n", ["a", "b", "c"]),
        (
            "a.jsonl",
            '{"text": "a", "paragraphs": []}\n{"text": "b", "data": {"k": "v"}}',
            ["a", "b"],
        ),
    ],
)
def test_texts_are_unchanged(name, content, expected, write_file):
    assert [document.text for document in read_texts(write_file(name, content))] == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", 'id,text\n1,"Ann left.\n2,Bo came.\n', "csv:2: a quotation mark"),
        ("a.csv", 'word,tag\nAnn,B-X\n",O\nhi,O\n",O\n', "csv:3: a quotation mark"),
        ("a.csv", "review\nAnn left.\n", "no column is headed text.*--text-column"),
        ("a.conll", "Ann B-X B-Y\nleft O O\n", "columns 2 and 3.*--label-column"),
        ("a.txt", "Ann has group O\nBo has group AB\n", "--format lines or --format conll"),
        ("a.jsonl", '{"text": "a", "gold": [[0, 1, "X"]]}', "gold is not.*--label-column"),
        ("a.jsonl", '{"text": "a", "label": [], "gold": {"x": [[0, 1, "X"]]}}', "gold is not"),
        (
            "a.jsonl",
            '{"text": "a", "label": [[0, 1, "X"]], "spans": [[0, 1, "Y"]]}',
            "spans and label",
        ),
        ("a.jsonl", '{"text": "🙂東京大阪", "label": [[2, 4, "X"]]}', "characters .* or UTF-16"),
        ("a.jsonl", '{"source": "a", "job": {}, "job-metadata": {}}', "job holds SageMaker"),
        ("a.json", '[{"data": {"text": "/data/upload/a.txt"}}]', "holds the address"),
        ("a.csv", "text,iob\nAnn left,B-X O\n", "iob is not"),
        ("a.jsonl", '{"text": "a", "x": {"start": [0], "end": [1], "label": ["X"]}}', "x is not"),
        ("a.csv", "text,label,label\na,[],[]\n", "two columns are headed label"),
        ("a.yml", "nlu:\n- intent: a\n", "nlu holds Rasa"),
        ("a.parquet", "no", "not a valid Parquet"),
        ("a.xlsx", "no", "not a valid xlsx"),
    ],
)
def test_ambiguous_or_unreadable_input_names_the_cause(name, content, message, write_file):
    with pytest.raises(UserError, match=message):
        read_labelled(write_file(name, content))


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.conll", "Ann B-Y B-X\nleft O O\n", {"label_column": "3"}),
        ("a.conll", "Ann O B-X\nleft O O\n", {}),
        (
            "a.dat",
            'body,gold\nAnn left,"[[0, 3, ""X""]]"\n',
            {"format": "csv", "text_column": "body", "label_column": "gold"},
        ),
        ("a.csv", "w,t\nAnn,B-X\nleft,O\n", {"text_column": "w", "label_column": "t"}),
    ],
)
def test_columns_are_selected(name, content, options, write_file):
    documents = read_labelled(write_file(name, content), ReadOptions(**options))
    assert documents == [parse_markup("[Ann|X] left")]


@pytest.mark.parametrize("width", [40, 60, 72, 80, 100])
def test_wrapped_prose_needs_a_format(width, write_file):
    paragraph = textwrap.fill(PROSE, width)
    path = write_file("a.txt", f"{paragraph}\n\n{paragraph}\n")
    with pytest.raises(UserError, match=r"--format paragraphs.*--format lines"):
        read_texts(path)
    assert [d.text for d in read_texts(path, ReadOptions(format="paragraphs"))] == [paragraph] * 2
    assert [d.text for d in read_texts(path, ReadOptions(format="document"))] == [path.read_text()]


def test_wrapped_text_without_punctuation_needs_a_format(write_file):
    path = write_file("a.txt", textwrap.fill(PROSE.lower().replace(".", ""), 40))
    with pytest.raises(UserError, match="--format paragraphs"):
        read_texts(path)


@pytest.mark.parametrize("width", [40, 50, 60])
@pytest.mark.parametrize(
    "text",
    [
        PROSE[:250].lower(),
        PROSE.replace(".", " .").replace(",", " ,"),
        PROSE.upper(),
        PROSE[: PROSE.index(".") + 1],
    ],
    ids=["lower_case", "tokenized", "upper_case", "one_sentence"],
)
def test_short_wrapped_text_needs_a_format(text, width, write_file):
    with pytest.raises(UserError, match="wrapped at about"):
        read_texts(write_file("a.txt", textwrap.fill(text, width)))


@pytest.mark.parametrize("end", ["", "."])
def test_generated_lines_of_equal_length_are_not_wrapped(end, write_file):
    names = ["Ann", "Tom", "Mei", "Ivo", "Eva", "Kai", "Zoe", "Max", "Lia", "Uma"]
    lines = [f"{name} flies to Oslo on Tuesday with the team{end}" for name in names]
    assert [d.text for d in read_texts(write_file("a.txt", "\n".join(lines)))] == lines


def test_other_columns_with_equal_names_pass_through(write_file):
    [document] = read_texts(write_file("a.csv", "text,note,note\nAnn left,a,b\n"))
    assert document.fields == {"note": "a", "note.3": "b"}


def test_a_directory_keeps_the_labels_of_a_txt_file(write_file):
    write_file("a.txt", textwrap.fill(PROSE, 60))
    directory = write_file("b.txt", "Ann B-X\nleft O\n").parent
    assert read_labelled(directory) == [parse_markup("[Ann|X] left")]
    assert [d.text for d in read_texts(directory)] == [textwrap.fill(PROSE, 60), "Ann left"]
