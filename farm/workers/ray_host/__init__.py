"""The process that connects to Ray, keeps its actors, and relays between them and the driver."""
