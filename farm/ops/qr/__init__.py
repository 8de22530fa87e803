"""QR factorisation, which is judged by its properties and not by a reference."""
