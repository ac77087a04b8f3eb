"""tf.io: files, records, and the parsing of what is in them."""

from headrace.api.io import gfile as gfile
from headrace.api.io._decoding import *  # noqa: F403
from headrace.api.io._features import *  # noqa: F403
from headrace.api.io._files import *  # noqa: F403
from headrace.api.io._images import *  # noqa: F403
from headrace.api.io._parsing import *  # noqa: F403
from headrace.api.io._sparse import *  # noqa: F403
from headrace.api.strings._pointwise import decode_base64 as decode_base64
from headrace.api.strings._pointwise import encode_base64 as encode_base64
