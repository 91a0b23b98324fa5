"""Fonts for characters that the bundled ones lack, such as Chinese. Typst would draw boxes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

INSTALL = (
    "For Chinese, install Noto Sans CJK (fonts-noto-cjk on Debian and Ubuntu; without root, put "
    "its file in ~/.local/share/fonts)"
)
# Han characters have other shapes in Japanese and Korean fonts.
_PREFERRED = ("NotoSansCJK", "NotoSansSC", "SourceHanSans", "CJK", "wqy")


@dataclass
class Fonts:
    folders: list[Path]
    missing: set[str]  # the characters that no installed font has
    families: list[str] = field(default_factory=list)


def fonts_for(text: str) -> Fonts:
    """Find the installed fonts that `text` needs."""
    bundled = Path(font_manager.findfont("DejaVu Sans"))
    wanted = {each for each in set(text) if each.isprintable()}
    fonts = Fonts([bundled.parent], wanted - _covered(FT2Font(str(bundled)), wanted))
    for path in sorted(font_manager.findSystemFonts(), key=_preference) if fonts.missing else []:
        try:
            font = _simplified(path)
            if covered := _covered(font, fonts.missing):
                font_manager.fontManager.addfont(path)
                fonts.families.append(font.family_name)
                fonts.folders.append(Path(path).parent)
                fonts.missing -= covered
        except (OSError, RuntimeError, NotImplementedError):
            continue  # a bitmap or damaged font is of no use here
        if not fonts.missing:
            break
    return fonts


def _covered(font: FT2Font, characters: set[str]) -> set[str]:
    return {each for each in characters if font.get_char_index(ord(each))}


def _simplified(path: str) -> FT2Font:
    """Return the file's face for Simplified Chinese, or else its first."""
    return next((face for face in _faces(path) if face.family_name.endswith(" SC")), FT2Font(path))


def _faces(path: str) -> Iterator[FT2Font]:
    first = FT2Font(path)
    if hasattr(first, "face_index"):  # before 3.11, matplotlib reads only a collection's first
        yield from (FT2Font(path, face_index=index) for index in range(first.num_faces))


def _preference(path: str) -> tuple[object, ...]:
    name = Path(path).name
    return "Regular" not in name, [each not in name for each in _PREFERRED], name, path
