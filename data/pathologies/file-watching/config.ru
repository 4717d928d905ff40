# An app of 300 source files.
# problem: every request first asks ActiveSupport whether one changed, as Rails does with reloading on.
# healthy: reloading is off.
require 'active_support'
require 'active_support/file_update_checker'

sources = File.expand_path('app', __dir__)
load_sources = -> { Dir["#{sources}/**/*.rb"].each { |path| load path } }
load_sources.call
watcher = ActiveSupport::FileUpdateChecker.new([], { sources => ['rb'] }, &load_sources) if ENV.fetch('VARIANT') == 'problem'

run(lambda do |_env|
  watcher&.execute_if_updated
  body = Array.new(200) { |id| "<li>product #{id}</li>" }.join
  [200, { 'Content-Type' => 'text/html', 'Content-Length' => body.bytesize.to_s }, [body]]
end)
