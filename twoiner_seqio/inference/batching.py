"""Groups an input stream into chunks that are decoded together, in bounded memory."""

from collections.abc import Iterable, Iterator

from twoiner_seqio.corpus.documents import Document

CHUNK_DOCUMENTS, _CHUNK_CHARACTERS = 2048, 200_000


def split_chunks(documents: Iterable[Document]) -> Iterator[list[Document]]:
    chunk, character_count = [], 0
    for document in documents:
        chunk.append(document)
        character_count += len(document.text)
        if len(chunk) == CHUNK_DOCUMENTS or character_count >= _CHUNK_CHARACTERS:
            yield chunk
            chunk, character_count = [], 0
    if chunk:
        yield chunk
