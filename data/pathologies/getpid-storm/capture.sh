#!/bin/bash
# Needs Debian's ruby (3.1: Ruby 3.3 caches the pid), puma, strace and apache2-utils. Loopback only.
source "$(dirname "$0")/../common.sh"

strace_puma_twins 500 30
