#!/bin/sh
set -eu

# Status 2 means that cloud-init only had warnings.
if ! { cloud-init status --long || [ $? -eq 2 ]; }; then
  echo "karpenter: not joining, because a step of the user data failed" >&2
  exit 1
fi

provider_id="oxide://$(cat /var/lib/cloud/data/instance-id)"
