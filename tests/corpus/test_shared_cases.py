"""Files that were once misread, from the cases beside the checkout."""

import json

import pytest
from harness import SHARED_DATA

from twoiner_seqio import UserError
from twoiner_seqio.corpus.reading import read_labelled

CASES = SHARED_DATA.parent / "cases" / "reading"
UNSUPPORTED = {"dataturks.json", "lighttag.json", "rasa.yml", "sagemaker.manifest"}


@pytest.mark.skipif(not CASES.is_dir(), reason="needs cases/reading beside TWOINER_DATA_DIR")
def test_cases_give_their_expected_entities():
    for name, case in json.loads((CASES / "expected.json").read_text()).items():
        must_fail = name in UNSUPPORTED or case["entities"] is None
        try:
            documents = read_labelled(CASES / name)
        except UserError:
            assert must_fail or case.get("or_error"), name
        else:
            actual = [[e.mention(d.text), e.label] for d in documents for e in d.entities]
            assert actual == case["entities"], name
