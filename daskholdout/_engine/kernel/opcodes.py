"""The instruction set.

An instruction is a row (op, a, b, c, k, m). `a`, `b` and `c` are the numbers of earlier instructions
or NONE; `k` and `m` are constants, a float being held as its bits. Each yields one of:

    a truth     two bitmaps: the rows where it is true, and the rows where it is not null
    numbers     int64 with the least value as null, or float64 with NaN as null
    nothing     an effect, which adds to the results from slot `k` on

Only COLUMN, CODES, RANK and FLAG yield numbers narrower than 8 bytes. Instructions marked * accept those.
BIN yields 4 bytes, for the instructions that take bins.
"""

BLOCK = 4096
WORDS = BLOCK // 64
NONE = -1
NULL_INT = -(2**63)
# Added to each quantised value, so that one sum also counts the rows.
ROW = 2**47

# Truths
TRUTH = 0  # k: 0 false, 1 true, NONE null
KNOWN_INT = 1  # * true where a is not null, else null
KNOWN_FLOAT = 2  # *
INT_AT_LEAST = 3  # * a >= k where b is known, negated if m
INT_IS = 4  # * a == k
FLOAT_AT_LEAST = 5  # * c may be the CODES of a
FLOAT_IS = 6  # *
INT_LESS = 7  # a < b where c is known, negated if m
INT_EQUAL = 8
FLOAT_LESS = 9
FLOAT_EQUAL = 10
AND = 11  # of a, b and c
OR = 12
NOT = 13
XOR = 14
UNKNOWN = 15  # true where a is null, else false
CHOOSE_TRUTH = 16  # b where a is true, else c

# Numbers
FIRST_NUMBER = 20
WIDEN_INT = 20  # *
INT_TO_FLOAT = 21  # *
LOOKUP = 22  # * entry a of the table at k; entry m for null. If m is NONE, bit a, and null stays null
BIN = 23  # * how many of the m integers from k on are at most a, or 0 for null. It is times BIN_BYTES
WIDEN_FLOAT = 24  # *
FLOAT_TO_INT = 25
SEARCH_INT = 26  # how many of the m sorted edges at k are at most a
SEARCH_FLOAT = 27  # * the same, with a `search_table` at k. Undefined on rows where b is not true
CALENDAR = 28  # part k of the timestamp a
TO_SINGLE = 29  # a rounded to float32
CODES = 30  # * the codes of a on the grid at k. A nonzero m is the address of cached codes
QUICK_LOG = 31  # may differ from LOG in the last place
RANK = 32  # * as SEARCH_FLOAT, in two bytes and without a null
FLAG = 33  # flags a, plus flag k where c is true and b is known, and flag k + 1 where both are true

FIRST_INT_ARITHMETIC = 40
INT_ADD, INT_SUB, INT_MUL, INT_FLOORDIV, INT_MOD, INT_ABS, INT_RAISE_TO, INT_LOWER_TO = range(40, 48)

FIRST_RARE_ARITHMETIC = 50
FLOORDIV, MOD, POW, LOG, EXP, SQRT, FLOOR, CEIL, ROUND = range(50, 59)

# Consecutive instructions of this group run as one chain
FIRST_CHAINED = 68
ADD, SUB, MUL, DIV, ABS, RAISE_TO, LOWER_TO = range(68, 75)
CONSTANT = 75  # k
CHOOSE = 76  # b where a is true, else c
FROM_TRUTH = 77  # k where a is true, 0 where false, m where null
QUANTISE = 78  # a, which is in [0, 1], on the fixed-point scale, plus ROW; 0 for null

# Instructions without a register for their result
FIRST_EFFECT = 79
EXTENT = 79  # updates, lane by lane, the least finite a and the least finite -a. It is chained too
END_OF_CHAINED = 80
COLUMN = 80  # the array at address k, of m bytes a row
COUNT = 81  # rows where b is true and a is known; those of them where a is true
COUNT_AND = 82  # COUNT of the truth a & b & c, of which none is NONE
COUNT_BY = 83  # for each of the m bins c, the rows with each of the flags a
SUM = 84  # rows where b is true and the quantised a is not null; its sum; the sum of its squares
SUM_BY = 85  # SUM for each of the m bins c
EXCESS = 86  # where b is true, sums for each bin c how far a lies beyond the two floats at address m
TALLY = 87  # where b is true, counts the rows in each bin a
EMIT = 88  # copies a to the results, a slot for each row
EMIT_BITS = 89  # copies the bitmap of the rows where a is true
# Each unit c has a total of a, over its rows where b is true. This is SUM and then EXCESS of those totals,
# for the range at address m.
UNIT_SUM = 90
UNIT_EXTENT = 91  # EXTENT of those totals
SKIP = 92

EXTENT_LANES = 4
FLAGS = 8
BIN_BYTES = 64  # of a bin's counters
# An excess, as a share of the range, goes to the first limb j that it is below 2^(10 j) in. That limb counts
# in steps of 2^(10 j - 32). One more slot counts those that are larger still, and each side has its own.
LIMBS, LIMB_BITS, LIMB_PRECISION = 8, 10, 32
EXCESS_SLOTS = 2 * (LIMBS + 1)

YEAR, QUARTER, MONTH, DAY, WEEKDAY, ORDINAL_DAY = range(6)
