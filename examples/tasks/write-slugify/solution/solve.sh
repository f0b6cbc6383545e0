#!/bin/sh
cat > slug.py <<'END'
import re
import unicodedata


def slugify(text):
    letters = (c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return re.sub(r"[^a-z0-9]+", "-", "".join(letters).lower()).strip("-")
END
