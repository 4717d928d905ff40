# Runs small jobs four at a time, logging each. Usage: ruby jobs.rb problem|healthy JOBS
# problem: a new thread for every job.
# healthy: a pool of four threads.
WIDTH = 4
LOG = File.open('jobs.log', 'w').tap { |file| file.sync = true }

def perform(id)
  LOG.write("job #{id}: #{(1..200).sum { |n| n * id % 7 }}\n")
end

ids = 1..Integer(ARGV.fetch(1))
if ARGV.fetch(0) == 'problem'
  ids.each_slice(WIDTH) { |batch| batch.map { |id| Thread.new { perform(id) } }.each(&:join) }
else
  queue = Queue.new(ids).close
  pool = Array.new(WIDTH) do
    Thread.new do
      while (id = queue.pop)
        perform(id)
      end
    end
  end
  pool.each(&:join)
end
