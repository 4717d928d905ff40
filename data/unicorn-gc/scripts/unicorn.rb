# Settings for Debian's unicorn. Started by capture.sh, on loopback only.
# Two workers, so that one can answer while the other collects.
listen '127.0.0.1:18081'
worker_processes 2
preload_app true

after_fork do |_server, _worker|
  GC.disable if ENV.fetch('GC_MODE') == 'disable-oob'
end
