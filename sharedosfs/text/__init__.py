"""What a file's bytes say: decoding, Markdown, dates, other formats and passages. It knows no store."""
