# The smallest Rails app on which test_docs.py can follow the manual's recipes. Its one page has an N+1.
require "rails"
require "action_controller/railtie"
require "active_record/railtie" if ENV["DATABASE_URL"]

class Shop < Rails::Application
  config.root = File.expand_path("..", __dir__)
  config.eager_load = false
  config.cache_classes = true
  config.secret_key_base = "synthetic"
  config.log_tags = [:request_id]
  config.hosts.clear
  routes.append { root "orders#index" }
end
