"""Reads images and documents. Pillow, pypdf and python-docx are imported only when a file needs them."""
