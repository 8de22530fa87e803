"""What PyPTO's compiler refuses, learnt from running 0.2.0 and from reading later versions."""
