ENV["RAILS_ENV"] = "test"
require_relative "../config/environment"
require "active_support/testing/autorun"

class OrdersTest < ActionDispatch::IntegrationTest
  test "the list" do
    get "/"
    assert_response :ok
  end
end
