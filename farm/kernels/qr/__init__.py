"""QR factorisation, blocked on the AI cores or unblocked on the AI CPU."""
