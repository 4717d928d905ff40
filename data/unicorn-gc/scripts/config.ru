# A recipe site with a live heap of Rails' size: about 1.1 million objects.
# Needs Debian's ruby and unicorn. Started by capture.sh, on loopback only.
#
# GC_MODE is normal, oob or disable-oob. Both OOB modes use Unicorn::OobGC at
# its default interval: a full GC after every fifth request of a worker.
require 'etc'
require 'unicorn/oob_gc'

# Four objects a recipe: the hash, two strings and an array.
RECIPES = Array.new(250_000) { |i| { id: i, title: "recipe #{i}", author: "cook #{i % 997}", steps: [i, i + 1] } }
ROWS = { '/recipes' => 6000, '/search' => 10_000, '/ranking' => 3000 }.freeze

# Puts the worker's RSS, and the collections begun during the request, in headers for nginx to log.
class WorkerStats
  PAGE_KB = Etc.sysconf(Etc::SC_PAGESIZE) / 1024

  def initialize(app)
    @app = app
  end

  def call(env)
    before = GC.count
    status, headers, body = @app.call(env)
    headers['X-GC-Count'] = (GC.count - before).to_s
    headers['X-RSS-KB'] = (File.read('/proc/self/statm').split[1].to_i * PAGE_KB).to_s
    [status, headers, body]
  end
end

GC.start
warn "live objects after boot: #{GC.stat(:heap_live_slots)}"

use Unicorn::OobGC, 5 unless ENV.fetch('GC_MODE') == 'normal'
use WorkerStats
use Rack::Runtime
run(lambda do |env|
  rows = RECIPES.first(ROWS.fetch(env['PATH_INFO'])).map do |recipe|
    id = recipe[:id]
    { id: id, title: "#{recipe[:title]} for two", tags: ["t#{id % 7}", "u#{id % 11}"] }
  end
  body = rows.map { |row| "<li>#{row[:title]} #{row[:tags].join(',')}</li>" }.first(50).join
  [200, { 'Content-Type' => 'text/html', 'Content-Length' => body.bytesize.to_s }, [body]]
end)
