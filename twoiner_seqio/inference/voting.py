"""Merges the entities that several prompts found in one document."""

import collections
from collections.abc import Sequence

from twoiner_seqio.corpus.documents import Entity
from twoiner_seqio.inference.postprocessing import rank_entities, resolve_conflicts, round_score
from twoiner_seqio.prompts.schema import Schema


def merge_by_vote(
    entities_by_prompt: Sequence[tuple[Entity, ...]], schemas: Sequence[Schema]
) -> list[Entity]:
    """Keeps what at least half of the prompts that list its type found.

    The score is the mean over those prompts. Where two entities conflict, the higher score wins.
    """
    votes = collections.defaultdict(list)
    for entities in entities_by_prompt:
        for entity in entities:
            votes[entity].append(entity.score or 0.0)
    voters = collections.Counter(label for schema in schemas for label in schema.label_names)
    accepted = [
        Entity(entity.fragments, entity.label, round_score(sum(scores) / voters[entity.label]))
        for entity, scores in votes.items()
        if 2 * len(scores) >= voters[entity.label]
    ]
    return resolve_conflicts(rank_entities(accepted), schemas[0].constraints)
