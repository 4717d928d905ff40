class OrdersController < ActionController::Base
  def index
    12.times { |id| ActiveRecord::Base.connection.select_value("SELECT #{id}", "Order Load") } if ENV["DATABASE_URL"]
    sum = 0
    sum += 1 while sum < params[:loops].to_i
    head :ok
  end
end
