# Sends 400 requests to nginx on loopback, 20 a second. Usage: ruby clients.rb problem|healthy
# problem: each client reads and writes at 0.3 to 1.5 MB/s.
# healthy: the same requests at full speed.
require 'socket'

CHUNK = 16_384
UPLOAD_BYTES = 500_000
REQUESTS = ['GET /products'] * 280 + ['GET /export.zip'] * 80 + ['POST /photos'] * 40

def exchange(request, bytes_per_second)
  throttle = ->(bytes) { sleep bytes / bytes_per_second if bytes_per_second }
  socket = Socket.new(:INET, :STREAM)
  socket.setsockopt(:SOCKET, :RCVBUF, 65_536)
  socket.connect(Socket.sockaddr_in(18_090, '127.0.0.1'))
  unsent = request.start_with?('POST') ? UPLOAD_BYTES : 0
  socket.write("#{request} HTTP/1.1\r\nHost: shop.example\r\nConnection: close\r\nContent-Length: #{unsent}\r\n\r\n")
  while unsent.positive?
    throttle.call([unsent, CHUNK].min)
    unsent -= socket.write('x' * [unsent, CHUNK].min)
  end
  while (chunk = socket.read(CHUNK))
    throttle.call(chunk.bytesize)
  end
  socket.close
end

random = Random.new(1)
slow = ARGV.fetch(0) == 'problem'
clients = REQUESTS.shuffle(random: random).map do |request|
  rate = random.rand(300_000.0..1_500_000.0)
  sleep 0.05
  Thread.new { exchange(request, slow ? rate : nil) }
end
clients.each(&:join)
