"""Ray: the coordinator, environment actors, engine actors and Ray Train."""
