"""`vf`, the language of the 950's vector registers. docs/pypto.md lists what it has."""

from farm.frontends.pro.register_language import arithmetic, memory, registers, words
from farm.frontends.pro.rewrite import IMPLICIT_NAMES
from farm.frontends.tracing.unknown_names import Namespace

_OTHERS = (
    *(registers.create_mask, registers.update_mask),
    *(memory.load_align, memory.store_align, memory.mem_bar),
)
LANGUAGE = Namespace(
    "vf",
    **arithmetic.OPERATIONS,
    **words.BY_NAME,
    **{member.__name__: member for member in _OTHERS},
)
IMPLICIT_NAMES.update(words.BY_NAME, vf=LANGUAGE)
