"""Read a user's file, in whichever encoding it was saved."""

import re
from pathlib import Path

from pytest_voicebench.core.errors import InputError, did_you_mean

MAX_BYTES = 100 * 2**20
# Left around text that was copied from a chat or a README.
FENCE = re.compile("^(```|~~~)", re.MULTILINE)
REMOVE_FENCE = "Remove the Markdown fence lines."

_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_NARROW = ["cp932", "euc_jp", "cp1252"]
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
# The bytes of "It’s" in Windows-1252 are also Shift-JIS, for "It" and one stray kanji.
_LETTERS = "一-鿿ぁ-ヿｦ-ﾟ"
_JAPANESE_WORD = re.compile(
    f"[ぁ-ヿ]{{2}}|(?<![A-Za-z{_LETTERS}])(?:[{_LETTERS}]{{2,}}|[一-鿿ぁ-ヿ])(?![A-Za-z{_LETTERS}])"
)


def beside(file: Path, name: str) -> Path:
    """Return the path that ``file`` means by ``name``, which may have been written on Windows."""
    openable = re.sub("[\0\ud800-\udfff]", "\ufffd", name)
    return file.absolute().parent / openable.replace("\\", "/")


def read_bytes(path: Path) -> bytes:
    """Return the file's content; raise ``InputError`` if it is missing, unreadable or huge."""
    try:
        if path.is_dir():
            raise InputError(f"{path}: this is a folder. Name a file.")
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        siblings = (each.name for each in path.parent.glob("*"))
        raise InputError(f"{path}: no such file.{did_you_mean(path.name, siblings)}") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read: {error}") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path}: larger than {MAX_BYTES >> 20} MB. Split it.")
    return data


def read_text(path: Path) -> str:
    """Return the file's text with ``\\n`` line ends and no byte-order mark.

    Reads UTF-8, UTF-16, UTF-32, Shift-JIS, EUC-JP and Windows-1252; raises ``InputError``.
    """
    data = read_bytes(path)
    text = data.decode(errors="surrogateescape")
    strays = len(_STRAY_BYTE.findall(text))
    if strays and len(re.findall(r"[^\x00-\x7f]", text)) > 3 * strays and "\0" not in text:
        line = _STRAY_BYTE.split(text, maxsplit=1)[0].count("\n") + 1
        raise InputError(f"{path}:{line}: the file is UTF-8, but this line is not. Type it again.")
    if strays or "\0" in text:
        text = _in_another_encoding(data)
    if "\0" in text or (data and not text):
        raise InputError(f"{path}: not text in an encoding that we know. Save it as UTF-8.")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _in_another_encoding(data: bytes) -> str:
    from charset_normalizer import from_bytes

    is_wide = b"\0" in data or data.startswith((b"\xff\xfe", b"\xfe\xff"))
    for guess in from_bytes(data, cp_isolation=_WIDE if is_wide else _NARROW, threshold=10):
        if is_wide or guess.encoding == "cp1252" or _JAPANESE_WORD.search(str(guess)):
            return str(guess)
    return ""
