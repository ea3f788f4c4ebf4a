"""One module for each reason to leave a document out."""
