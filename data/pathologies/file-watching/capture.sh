#!/bin/bash
# Needs Debian's ruby, ruby-activesupport, puma, strace and apache2-utils. Loopback only.
source "$(dirname "$0")/../common.sh"

for layer in model controller helper job mailer; do
  mkdir -p "app/${layer}s"
  for n in {1..60}; do
    echo "class ${layer^}$n; end" >"app/${layer}s/${layer}_$n.rb"
  done
done

strace_puma_twins 300 20
