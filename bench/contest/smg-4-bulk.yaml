# SMG has a slot for each request that the workers say they can run: 4 x 4,096. All but 4 are kept from the job.
# Its times are real ones, and longer than a run.
classes:
  system: {reserved_floor: 0, queue_size: 64, queue_timeout_secs: 600, starvation_threshold_secs: 600, can_preempt: false}
  interactive: {reserved_floor: 16380, queue_size: 1024, queue_timeout_secs: 600, starvation_threshold_secs: 600, can_preempt: false}
  default: {reserved_floor: 0, queue_size: 64, queue_timeout_secs: 600, starvation_threshold_secs: 600, can_preempt: false}
  bulk: {reserved_floor: 0, queue_size: 1024, queue_timeout_secs: 600, starvation_threshold_secs: 600, can_preempt: false}
