# Who is told, for replaying the examples. A replay sends nothing.
email: {domain: example.org}
operators: {slack: "#hpc-oncall"}
accounts:
  vision: {slack: "#vision-alerts"}
