# Sends one run's requests to nginx, on loopback only. Needs Debian's ruby.
# Usage: ruby load.rb paced|saturated SEED
#
# The seed fixes the order of pages and the arrival times, so the three
# configurations of one round get the same traffic.
require 'socket'

PAGES = ['/recipes'] * 5 + ['/search'] * 2 + ['/ranking'] * 3
WARM_UP = 100
REQUESTS = 600
PACED_PER_SECOND = 25.0
SATURATED_CLIENTS = 8

def get(path, measured:)
  TCPSocket.open('127.0.0.1', 18_080) do |socket|
    socket.write("GET #{path} HTTP/1.0\r\nX-Measured: #{measured ? 1 : 0}\r\n\r\n")
    response = socket.read
    abort "#{path}: #{response.lines.first}" unless response.start_with?('HTTP/1.1 200')
  end
end

def now
  Process.clock_gettime(Process::CLOCK_MONOTONIC)
end

# Closed loop: each client asks again as soon as it has its answer.
def saturate(paths, clients, measured:)
  queue = Queue.new(paths).close
  threads = Array.new(clients) do
    Thread.new do
      while (path = queue.pop)
        get(path, measured: measured)
      end
    end
  end
  threads.each(&:join)
end

# Open loop with Poisson arrivals: a pause in the server does not hold back the next visitor.
def pace(paths, random)
  due = now
  threads = paths.map do |path|
    due -= Math.log(1 - random.rand) / PACED_PER_SECOND
    sleep [due - now, 0].max
    Thread.new { get(path, measured: true) }
  end
  threads.each(&:join)
end

random = Random.new(Integer(ARGV.fetch(1)))
saturate(PAGES * (WARM_UP / PAGES.size), 2, measured: false)
sleep 0.3 # lets the warm-up's last collection end
paths = (PAGES * (REQUESTS / PAGES.size)).shuffle(random: random)
case ARGV.fetch(0)
when 'paced' then pace(paths, random)
when 'saturated' then saturate(paths, SATURATED_CLIENTS, measured: true)
else abort 'usage: ruby load.rb paced|saturated SEED'
end
