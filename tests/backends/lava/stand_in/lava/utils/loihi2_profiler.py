"""A stand-in for the probes of Intel's extension. Its figures are made up, and it opens nothing."""

created = []


class Loihi2Power:
    total_power = (2.4, 2.6)
    static_total_power = 2.0

    def __init__(self, num_steps):
        self.num_steps = num_steps
        created.append(self)


class Loihi2ExecutionTime:
    avg_time_per_step = 500.0

    def __init__(self):
        created.append(self)
