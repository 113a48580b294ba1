"""What a model writes, and how both the page and the terminal must show it."""

import re

from hypothesis import strategies as st

AS_WRITTEN = [
    # Arithmetic
    "3*4=12，再乘以2：12*2=24",
    "2**10 and 3**4",
    "x**2 + y**2, a**b**c",
    "a*b*c, width*height*depth",
    "30*40*50",
    "3 *4 = 12 and 5* 6",
    "x *4 = 12 and 5* 6",
    "3 *4 and x* 6",
    "(a+b)*(c+d)*2 and 3*-2*-1",
    "2 * 3 * 4 and 2 ** 3 ** 4",
    "体积=长*宽*高，总价=单价*数量*0.8",
    "3米*4米*5米",
    "138****5678 和 139****1234",
    "1~5~9, 1~~5 or 6~~9",
    # Names and globs
    "*.py and *.md",
    "*.py,*.md 或 *.txt、*.csv、*.*",
    "src/**/*.py, **/*.md and /home/*/a/*/b",
    "COUNT(*) and SUM(*)",
    "f(*args, **kwargs)",
    "snake_case_name, __init__, __main__.py, __FILE__ and /_build_/x",
    "List<String>",
    "见https://example.com/a了解更多，或https://example.com/b。",
    # What was masked
    "密钥为***，令牌为***。",
    "王*、李*、张**，电话（****）；赵**。",
    "token:***, key:***, redis://a:***@b and redis://c:***@d",
    """?a=***&b=***&c {"key": "***", "token": "***"}""",
    # Backslashes
    r"C:\Users\a\_b",
    r"C:\_a\_b\.git\(old)\#1",
    r"C:\Program Files (x86)\_x\*.txt",
    r"路径是D:\文档\_草稿_\-1",
    r"\\server\share\_x and \\nas\_y",
    r"\\?\C:\a",
    r"..\_build\.cache, %TEMP%\_x, src\_internal\x.py",
    "C:\\temp\\\nnext",
    r"^\d+\.\d+$",
    # Money and the shell
    "$5 and $10",
    "$5-$10, US$3 or 4$ and 5$",
    "价格$5，折后$4，或者3$",
    "$HOME/$USER and ${a}${b}",
    "from $$ to $$$; A ($$), B ($$)",
    "It costs $ 5 or $ 6",
    # Half streamed
    "**bo",
    "3*4=12 and *emph",
    r"$\frac{1}{",
    # What CommonMark hides
    "[1]: note",
]

MARKED = [
    ("**bold**, *slanted* and ~~gone~~", "<b>bold</b>, <i>slanted</i> and <s>gone</s>"),
    ("__two words__ and _this_", "<b>two words</b> and <i>this</i>"),
    ("**注意：**这是", "<b>注意：</b>这是"),
    ("**Total:**42, tax:**3**", "<b>Total:</b>42, tax:<b>3</b>"),
    ("他说**“好”**就走了", "他说<b>“好”</b>就走了"),
    ("共**3**个，约**50%**的人", "共<b>3</b>个，约<b>50%</b>的人"),
    ("这是*重点*。", "这是<i>重点</i>。"),
    ("*重点*内容", "<i>重点</i>内容"),
    ("**3*4=12** and *2*3*", "<b>3*4=12</b> and <i>2*3</i>"),
    ("3*4=**12**，**2**10**", "3*4=<b>12</b>，<b>2**10</b>"),
    ("**长*宽**是面积", "<b>长*宽</b>是面积"),
    ("**A**pple, un**believ**able", "<b>A</b>pple, un<b>believ</b>able"),
    ("**yes**/**no**, **.env**, **/etc/hosts**", "<b>yes</b>/<b>no</b>, <b>.env</b>, <b>/etc/hosts</b>"),
    ("only *3 left*, or *about 5* more", "only <i>3 left</i>, or <i>about 5</i> more"),
    ("(*see above.*)", "(<i>see above.</i>)"),
    ("**$5** or **$10**", "<b>$5</b> or <b>$10</b>"),
    (r"**C:\a\_b\**", "<b>C:\\a\\_b\\</b>"),
    (r"\*not\* snake\_case 3\*4 \$5 \[1\] C:\\Users\\a", r"*not* snake_case 3*4 $5 [1] C:\Users\a"),
    (r"`\(x\)` `$a` and `b$`", r"\(x\) $a and b$"),
    (r"C:\a\b is **new**", r"C:\a\b is <b>new</b>"),
]

# Each with the formulas that the page draws, and the terminal's text.
FORMULAS = [
    (r"so \(x\) is", [r"\(x\)"], "so x is"),
    (r"设$x^2$为$a_1 * b_1$，价格$5", ["$x^2$", "$a_1 * b_1$"], "设x²为a₁*b₁，价格$5"),
    (r"$ x = -1 $ costs \$5", ["$ x = -1 $"], "x = −1 costs $5"),
    (r"\[ \frac{a+b}{2} \]", [r"\[ \frac{a+b}{2} \]"], "(a + b)/2"),
    (r"$$\dfrac{-b \pm \sqrt{b^2-4ac}}{2a}$$", [r"$$\dfrac{-b \pm \sqrt{b^2-4ac}}{2a}$$"], "(−b ± √(b² − 4ac))/(2a)"),
    ("So:\n$$\na\n=\nb\n- c\n$$\ndone", ["$$\na\n=\nb\n- c\n$$"], "So:\n\na = b − c\n\ndone"),
    ("So: $$\na+b\n$$\ndone", ["$$\na+b\n$$"], "So: a + b\ndone"),
    ("\\[\nx\n+ y\n\\]", ["\\[\nx\n+ y\n\\]"], "x + y"),
    (r"**\(50% \times 8\)**", [r"\(50% \times 8\)"], "50% × 8"),
    (r"\(\boxed{12 \text{元}}\)", [r"\(\boxed{12 \text{元}}\)"], "12元"),
    (
        "\\begin{align*}\na &= b \\\\\nc &= d\n\\end{align*}",
        ["\\begin{align*}\na &= b \\\\\nc &= d\n\\end{align*}"],
        "a = b; c = d",
    ),
    (r"\(x^\) stays", [], r"\(x^\) stays"),
    (r"\(\def\a{\a\a}\a\)", [], r"\(\def\a{\a\a}\a\)"),
]

NUMBERED = [
    ("1. a\n2. b\n2. c\n4. d", [1, 2, 2, 4]),
    ("1. a\n1. b", [1, 2]),
    ("2026. a\n1999. b", [2026, 1999]),
    ("42.", [42]),
]

OVERFULL_TABLE = "| name | rule |\n|---|---|\n| either | a|b|c |"
TABLE_WITH_BREAKS = "| plan | gains |\n|---|---|\n| `<br>` | quick<br>cheap<br />**near** |\n\nThe tag <br> stays."
WIDE_TABLE = """\
| 城市 | 出发日期 | 天气状况 | 最高气温 | 最低气温 | 空气质量 | 风力风向 | 出行建议 |
|---|---|---|--:|--:|---|---|---|
| 杭州 | 十月一日 | 多云转小雨 | 24℃ | 17℃ | 轻度污染 | 东北风三级 | 午后有雨，出门记得带伞，西湖边游客较多 |
| 乌鲁木齐 | 十月二日 | 晴 | 15℃ | 3℃ | 优 | 西北风五级 | 早晚很冷，需要穿厚外套 |
"""

# Text that might make a parser look ahead, or behind, again and again.
REPEATS = [
    *("\\(a ", "\\[a ", "$a ", "$$a\n", "a*", "长*", "*a ", "**a", "\\a\\_", "C:\\ ", "__a", "x $$\n$$\n", "[$a"),
    "\\begin{align}",
]

_PIECES = (
    *("a", "Zq", "7", "42", "中", "：", " ", " ", "\n", "\n\n", "*", "**", "_", "__", "~~", "\\", "\\(", "\\)", "\\["),
    *("\\]", "$", "$$", "^", "%", "/", "(", ")", "[", "]", "]: ", "|", "|-|-|\n", "- ", "> ", "# ", "=", "C:\\", "`x`"),
)
_MARKUP = re.compile(r"~~~|\d\)")  # a fence's language and an item's number are not text
TEXTS = st.lists(st.sampled_from(_PIECES), max_size=30).map("".join).filter(lambda text: not _MARKUP.search(text))
