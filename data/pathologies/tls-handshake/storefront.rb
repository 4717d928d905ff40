# Renders 1,500 pages, each from one call to the price API. Usage: ruby storefront.rb problem|healthy
# problem: a new connection for every call.
# healthy: one connection, kept alive.
require 'cgi'
require 'json'
require 'net/http'
require 'openssl'
require 'stackprof'

class PriceClient
  def initialize(keep_alive:)
    @http = Net::HTTP.new('127.0.0.1', 18_092, nil)
    @http.use_ssl = true
    @http.cert_store = OpenSSL::X509::Store.new.add_file('cert.pem')
    @http.verify_mode = OpenSSL::SSL::VERIFY_PEER
    @http.start if keep_alive
  end

  def prices
    JSON.parse(@http.get('/prices').body)
  end

  def close
    @http.finish if @http.started?
  end
end

class Storefront
  def initialize(keep_alive:)
    @shared = PriceClient.new(keep_alive: true) if keep_alive
  end

  def page
    client = @shared || PriceClient.new(keep_alive: false)
    client.prices.sort_by { |product| product['cents'] }.map { |product| row(product) }.join
  end

  def close
    @shared&.close
  end

  private

  def row(product)
    format('<li id="p%d">%s: %.2f</li>', product['id'], CGI.escapeHTML(product['name'].capitalize), product['cents'] / 100.0)
  end
end

variant = ARGV.fetch(0)
StackProf.run(mode: :wall, interval: 1000, raw: true, out: "#{variant}.dump") do
  storefront = Storefront.new(keep_alive: variant == 'healthy')
  1500.times { storefront.page }
  storefront.close
end
