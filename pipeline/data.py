"""The module paths that pickles of released arms, batches and receipts name. Nothing else imports this."""

import sys

from pipeline.kinds.maps import batches
from pipeline.loader import base, evaluation, receipt, sequence

_MOVED = {"batches": batches, "evaluation": evaluation, "open": base, "receipt": receipt, "sequence": sequence}
sys.modules.update({f"{__name__}.{name}": module for name, module in _MOVED.items()})
