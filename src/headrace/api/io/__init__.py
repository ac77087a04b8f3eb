"""tf.io: files, records, and the parsing of what is in them."""

from headrace.api.io import gfile as gfile
from headrace.api.io._decoding import *  # noqa: F403
from headrace.api.io._features import *  # noqa: F403
from headrace.api.io._files import *  # noqa: F403
from headrace.api.io._images import *  # noqa: F403
from headrace.api.io._parsing import *  # noqa: F403
