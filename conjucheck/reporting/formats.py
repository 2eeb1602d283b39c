"""The file formats in which a result can be saved."""

FORMATS = ("html", "md", "json", "nc")
