"""Fonts for characters that the bundled ones lack, such as Chinese. Typst would draw boxes."""

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

from accelrepro.terminal import say


def fonts_for(text: str) -> list[str]:
    """Return the installed font families that `text` needs, and warn of what none has."""
    bundled = FT2Font(font_manager.findfont("DejaVu Sans"))
    missing = {
        each for each in set(text) if each.isprintable() and not bundled.get_char_index(ord(each))
    }
    families = []
    for path in sorted(font_manager.findSystemFonts(), key=_preference) if missing else []:
        try:
            font = FT2Font(path)
            if covered := {each for each in missing if font.get_char_index(ord(each))}:
                font_manager.fontManager.addfont(path)
                families.append(font.family_name)
                missing -= covered
        except (OSError, RuntimeError, NotImplementedError):
            continue  # a bitmap or damaged font is of no use here
        if not missing:
            break
    if missing:
        say(
            f"warning: no installed font has {''.join(sorted(missing))[:8]}, so the PDF shows "
            "boxes there. For Chinese, install Noto Sans CJK (fonts-noto-cjk on Debian and "
            "Ubuntu), delete reports/summary.pdf and run again."
        )
    return families


def _preference(path: str) -> tuple[bool, str]:
    return "Regular" not in path, path
