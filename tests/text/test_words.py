import random
import sqlite3

from memcli.text import words

PIECES = [
    *"aZ9_.-→·é日本ﬁ①🦀\\\n\t\r\0\x85\xa0\ud800 ",
    *["get", "User", "HTTPServer", "x" * 77, "\\n", "\\temp", "\\u00e9", "\x1b[31m", "\\033[0m"],
]


def test_the_fast_split_indexes_the_same_words_in_the_same_places():
    draw, found = random.Random(1), []
    texts = ["".join(draw.choices(PIECES, k=draw.randrange(14))) for _ in range(4000)]
    texts.append("getUser é\n" * 30_000)
    for split in (
        lambda text: words.split(words.readable(text)),
        lambda t: words.split_stored([t]),
    ):
        sql = sqlite3.connect(":memory:")
        sql.execute("CREATE VIRTUAL TABLE search USING fts5(text, wholes, content='')")
        sql.execute("CREATE VIRTUAL TABLE terms USING fts5vocab(search, instance)")
        sql.executemany("INSERT INTO search VALUES (?, ?)", map(split, texts))
        found.append(
            set(sql.execute("SELECT term, doc, col, iif(col = 'text', offset, 0) FROM terms"))
        )
    assert found[0] == found[1]
