# A price API over TLS on 127.0.0.1:18092, one connection at a time.
# Its key is made at start-up and stays in memory; the certificate goes to cert.pem.
require 'json'
require 'openssl'
require 'socket'

key = OpenSSL::PKey::RSA.new(2048)
cert = OpenSSL::X509::Certificate.new
cert.version = 2
cert.serial = 1
cert.subject = cert.issuer = OpenSSL::X509::Name.parse('/CN=prices')
cert.public_key = key
cert.not_before = Time.now - 60
cert.not_after = Time.now + 3600
cert.add_extension(OpenSSL::X509::ExtensionFactory.new.create_extension('subjectAltName', 'IP:127.0.0.1'))
cert.sign(key, 'SHA256')
File.write('cert.pem', cert.to_pem)

context = OpenSSL::SSL::SSLContext.new
context.add_certificate(cert, key)
listener = TCPServer.new('127.0.0.1', 18_092)
listener.setsockopt(:TCP, :NODELAY, true)
server = OpenSSL::SSL::SSLServer.new(listener, context)
body = JSON.generate(Array.new(150) { |id| { id: id, name: "product #{id}", cents: id * 7919 % 10_000 } })
warn 'ready'

loop do
  client = server.accept
  while client.gets("\r\n\r\n")
    client.write("HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: #{body.bytesize}\r\n\r\n#{body}")
  end
  client.close
end
