"""A method that only keeps a journal, for tests of the report."""

from hamo.methods.baselines import Base


class Tinkering(Base):
    """In stage N of seed S, it keeps one proposal and rejects N + S."""

    def __init__(self, proposal):
        self.proposal = proposal

    async def learn(self, state, stage, steps):
        journal = steps.journal
        journal.decided("rules", "Look first.", True, "passed")
        for number in range(steps.stage + steps.replicate):
            journal.decided("rules", self.proposal, False, f"over budget: {number + 1} anchors lost")
        journal.holds({"rules": self.proposal * steps.stage, "tools": "None."})
        journal.count("optimizer", 5, 2)
        journal.count("judge", 0, 0)
        steps.notes["reinforcement"] = {"rewards": [steps.stage / 4, 1]}
        steps.notes["remarks"] = ["Its teacher is made up."]
        return state
