"""SeqIO tasks, mixtures, feature converters and metrics. No lower package imports TensorFlow.

Importing this package registers the built-in mixtures, and the functions that gin files call.
"""

from twoiner_seqio.config import optax_configurables  # noqa: F401
from twoiner_seqio.tasks import builtin  # noqa: F401
from twoiner_seqio.tasks.twoiner import paper  # noqa: F401
