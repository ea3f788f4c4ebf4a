import unicodedata

import numpy as np

from stages.native import unicode

OLD = [point for point in range(0x10000) if unicodedata.ucd_3_2_0.category(chr(point)) not in ("Cn", "Cs")]


def test_properties_agree_with_python_on_old_characters():
    kinds = "LMNPSZ"
    table, folded = unicode.table(kinds), unicode.mapping("casefold")
    assert [table[point] for point in OLD] == [kinds.find(unicodedata.category(chr(point))[0]) + 1 for point in OLD]
    assert ["".join(map(chr, folded.get(point, [point]))) for point in OLD] == [chr(point).casefold() for point in OLD]


def test_the_tables_are_those_of_unicode_16():
    assert np.count_nonzero(unicode.table(["L"])) == 141_028
    assert unicode.table(["Script=Han", "White_Space"])[[ord("中"), 0x3000, 0x1C]].tolist() == [1, 2, 0]
