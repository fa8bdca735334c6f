"""Each loss, with the words and figures that people read it in. Nothing else spells one out."""
