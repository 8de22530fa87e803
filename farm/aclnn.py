"""The vendor's aclnn interface, under the name that programs import."""

from farm.frontends.aclnn import *  # noqa: F403
from farm.frontends.aclnn import __all__ as __all__
