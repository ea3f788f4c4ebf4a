"""The module paths that pickles of released arms, batches and receipts name. Nothing else imports this."""

import sys

from pipeline.loader import batches, evaluation, open, receipt, sequence

for module in (batches, evaluation, open, receipt, sequence):
    sys.modules[module.__name__.replace(".loader.", ".data.")] = module
