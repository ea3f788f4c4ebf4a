"""The texts whose ids make a tokenizer's canary. Every lock holds their digest, so they can never change."""

# A run of one character splits in several ways with equal scores, so the winner shows how a library rounds its sums.
_RUNS = tuple(
    lead + character * length
    for lead in ("", "x", "标题", "Total: ")
    for character in "-=.01 …—哈"
    for length in (5, 8, 13, 19, 25, 31, 37)
)

CANARY_TEXTS = (
    "",
    " ",
    "A plain sentence, with a comma and a full stop.",
    "雨停了以后，我们沿着河边走回车站。",
    "第3版的API在2031年7月改为HTTP/2，延迟降了12.5%。",
    "They'll say it's 1,234,567.89, but I'd've guessed 10e-3. DON'T ASK.",
    "  two spaces lead,   three follow,\ta tab,\r\na CRLF,\n\n\nand two trail  ",
    "def area(r):\n    return 3.14159 * r ** 2  # <b>&amp;</b> {{x}} \\n",
    "no-break\u00a0space, ideographic\u3000space, zero\u200bwidth, line\u2028separator, next\u0085line, \ufeffmark",
    "caf\u00e9 cafe\u0301 \u212b \ufb01n ＦＵＬＬ ｶﾀｶﾅ \u2460 \u00bd Stra\u00dfe \u0130stanbul",
    "ひらがな 한국어 Кириллица ελληνικά עברית العربية हिन्दी ไทย",
    "\U0001f642 \U0001f469\u200d\U0001f52c \U00020bb7 \U0010ffff \ufffd",
    "a NUL \x00, an escape \x1b, and a \u2581meta\u2581space",
    "<s></s><unk><pad> <0x41> <|endoftext|><|im_start|> [CLS] [UNK]",
    *_RUNS,
)
