"""Public corpora give their published counts."""

import pytest

from twoiner_seqio.corpus.reading import read_labelled


@pytest.mark.parametrize(
    ("file", "documents", "entities", "types"),
    [
        ("mit_movie/engtrain.bio", 9775, None, 12),
        ("mit_restaurant/restauranttest.bio", 1521, None, 8),
        ("atis/atis.train.w-intent.iob", 4978, None, 79),
        ("conll2003/eng.testb", 3453, 5648, 4),
        ("wnut17/wnut17train.conll", 3394, None, 6),
        ("wnut17/emerging.dev.conll", 1009, None, 6),
        ("ncbi_disease/NCBItrainset_corpus.txt", 593, None, 4),
        ("ncbi_disease/conll/test.tsv", 940, None, 1),
        ("sec_filings/FIN3.txt", 303, 318, 4),
        ("genia/test.json", 1854, 5506, 5),
        ("cadec/test.json", 1160, 990, 1),
        ("metaner_episodes/SEC-filings/test.json", 303, 315, 4),
        ("metaner_episodes/conll03/test.json", 3453, 5648, 4),
        ("pretrain/fewnerd/big_test.txt", 14006, None, 17),
        ("pretrain/bionlp13cg/devel.tsv", 1003, None, 16),
        ("pretrain/gum/gum-train.conll", 2495, None, 11),
        ("pretrain/re3d/re3d-train.conll", 765, None, 10),
        ("pretrain/wikigold/wikigold.conll.txt", 1696, None, 4),
        ("formats/label_studio_export.json", 10, None, 7),
        ("formats/label_studio_export.csv", 10, None, 7),
        ("formats/doccano_export.jsonl", 32, None, 10),
        ("formats/doccano_relations_example.jsonl", 1, None, 3),
        ("formats/prodigy_head15.jsonl", 15, None, 1),
        ("formats/spacy_train_data.json", 8, None, 3),
        ("formats/spacy_v2_bilou.json", 2, None, 4),
        ("formats/brat", 1, 62, 13),
        ("formats/hf_tokens_tags_head100.jsonl", 100, None, 5),
        ("formats/kaggle_ner_dataset_head200.csv", 200, None, 7),
        ("formats/conll_bioes.bmes", 106, None, 4),
        ("formats/uner_tl_trg-ud-test.iob2", 128, None, 2),
        ("formats/conllu_plus.conllup", 5, None, 4),
        ("formats/gliner_train.json", 64, None, 144),
    ],
)
def test_public_files_have_their_published_counts(file, documents, entities, types, shared_data):
    read = read_labelled(shared_data / file)
    labels = [entity.label for document in read for entity in document.entities]
    assert (len(read), len(labels), len(set(labels))) == (documents, entities or len(labels), types)
