# Two worker processes take and release a shared flock, as readers of a file cache do.
# Each also holds 100 long-lived shared locks, which the kernel walks with the file's spin lock held.
# Usage: ruby workers.rb problem|healthy
# problem: both workers lock the same file.
# healthy: each has a lock file of its own.
2.times do |worker|
  fork do
    path = ARGV.fetch(0) == 'problem' ? 'cache.lock' : "cache-#{worker}.lock"
    readers = Array.new(100) { File.open(path, 'a+').tap { |file| file.flock(File::LOCK_SH) } }
    File.open(path) do |lock|
      500_000.times do
        lock.flock(File::LOCK_SH)
        lock.flock(File::LOCK_UN)
      end
    end
    readers.each(&:close)
  end
end
Process.waitall
